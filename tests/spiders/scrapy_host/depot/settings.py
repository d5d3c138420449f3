SPIDER_MODULES = ["depot.spiders"]
USER_AGENT = "depot/1.0"
ADDONS = {"depot.parts.Addon": 1}
TAX = 1
