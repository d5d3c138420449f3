import pytest
import requests

from models.options import CrawlOptions
from tasks.fetch.exchange import prepare
from tasks.fetch.failures import reason_for


def get(adapter, url, **options):
    return adapter.send(prepare(url, CrawlOptions()), **options)


def failure(adapter, url, **options):
    with pytest.raises(requests.RequestException) as caught:
        get(adapter, url, **options)
    return reason_for(caught.value)
