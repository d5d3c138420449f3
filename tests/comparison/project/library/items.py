from dataclasses import dataclass, field

import attrs
import pydantic
import scrapy
from itemloaders.processors import Identity, MapCompose, TakeFirst
from scrapy.loader import ItemLoader


class Book(scrapy.Item):
    isbn = scrapy.Field()
    title = scrapy.Field()
    price = scrapy.Field()
    tags = scrapy.Field()
    author = scrapy.Field()
    shelf = scrapy.Field(serializer=lambda number: f"shelf {number}")


class BookLoader(ItemLoader):
    default_item_class = Book
    default_output_processor = TakeFirst()
    title_in = MapCompose(str.strip, str.title)
    price_in = MapCompose(float)
    tags_out = Identity()


@dataclass
class Author:
    name: str
    books: list = field(default_factory=list)


@attrs.define
class Tag:
    label: str


class Review(pydantic.BaseModel):
    stars: int


def load_book(response):
    loader = BookLoader(response=response)
    loader.add_xpath("isbn", "//h1/@id")
    loader.add_css("title", "h1::text")
    loader.add_css("price", ".price::text", re=r"[\d.]+")
    loader.nested_css("footer").add_css("tags", "i::text")
    return loader.load_item()
