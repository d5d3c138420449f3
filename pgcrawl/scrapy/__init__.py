"""A Scrapy spider on the side of the command. It is imported only once such a spider has been found."""
