"""Each command's examples, and the groups in which a command with many flags lists them."""

# An example has at most 78 characters, and the tests parse each one.
EXAMPLES = {
    "": {
        "Crawl a small bundled site, with no internet": "pgcrawl demo",
        "Crawl a site into a file": "pgcrawl crawl https://example.com/ -o pages.jsonl",
    },
    "crawl": {
        "A site into a file. Ctrl-C stops it, and the same command resumes": (
            "pgcrawl crawl https://example.com/ -o pages.jsonl"
        ),
        "One folder of a site, as Markdown files": "pgcrawl crawl https://example.com/docs/ --scope prefix -o docs/",
        "A quick look": "pgcrawl crawl https://example.com/ --max-pages 100 --name trial",
        "A site behind a login": "pgcrawl crawl https://wiki.example.com/ --cookies cookies.txt -o wiki/",
        "Only the URLs in a list": "pgcrawl crawl --seeds urls.csv --max-depth 0 -o pages.csv",
        "A spider's items": "pgcrawl crawl --spider shop.py -o products.csv",
    },
    "demo": {
        "Crawl it, and save the pages": "pgcrawl demo -o pages.csv",
        "Serve it for the tutorial": "pgcrawl demo --serve 8000",
    },
    "scrape": {
        "A page's main content, as Markdown": "pgcrawl scrape https://example.com/",
        "Its links, once its scripts have run": "pgcrawl scrape https://example.com/ --render always --format links",
    },
    "audit": {
        "A site's faults, with every row in a file": "pgcrawl audit https://example.com/ -o faults.csv",
        "Fail a CI job on a fault of a site that it has built": (
            "pgcrawl audit http://localhost:8000/ --rate-limit 0 --strict"
        ),
        "Also check images, and links to other sites": "pgcrawl audit https://example.com/ --assets --check-links",
        "A stored crawl, without one kind of fault": "pgcrawl audit docs --ignore-code missing_description",
    },
    "serve": {"The dashboard and the API, on this machine only": "pgcrawl serve --port 3002"},
    "mcp": {"The command to put in an MCP client's settings": "pgcrawl mcp"},
    "status": {
        "The active and the recent crawls": "pgcrawl status",
        "One crawl, with its domains": "pgcrawl status shop",
        "Every crawl and domain": "pgcrawl status --all",
        "Every crawl, for a program": "pgcrawl status --json",
    },
    "why": {"A page that is missing from the results": "pgcrawl why https://example.com/private/"},
    "logs": {"Watch a detached crawl's spider": "pgcrawl logs shop --follow"},
    "sql": {
        "Count the pages by their HTTP status": 'pgcrawl sql -c "SELECT status, count(*) FROM pages GROUP BY 1"',
        "Open psql": "pgcrawl sql",
    },
    "canary": {"Judge a version by its last half hour": "pgcrawl canary 0.3.0 --window 30m"},
    "shell": {
        "Try selectors on a live page": "pgcrawl shell https://example.com/",
        "Try one on a stored page": """pgcrawl shell https://example.com/ --crawl shop -c 'response.css("h1")'""",
    },
    "parse": {"Try a callback": "pgcrawl parse https://example.com/p/1 --spider shop.py --callback product"},
    "export": {
        "Chosen fields of each page": "pgcrawl export docs --fields url,status,title -o pages.csv",
        "A Markdown file for each page": "pgcrawl export docs -o corpus/",
        "What the latest run added, changed or removed": "pgcrawl export docs --changed",
        "Broken links, with the pages that have them": "pgcrawl export docs --rows broken -o broken.csv",
    },
    "reextract": {
        "See what a change to the spider would do": "pgcrawl reextract shop --spider shop.py --dry-run",
        "Replace the items, and save them": "pgcrawl reextract shop --spider shop.py -o products.csv",
    },
    "search": {
        "Pages with both words": "pgcrawl search ferry timetable",
        "A phrase, in one crawl": """pgcrawl search '"north quay"' --crawl docs""",
    },
    "pause": {"One crawl": "pgcrawl pause shop", "One site, in every crawl": "pgcrawl pause --domain example.com"},
    "resume": {"One crawl": "pgcrawl resume shop", "One site, in every crawl": "pgcrawl resume --domain example.com"},
    "cancel": {"Stop here, and keep what is stored": "pgcrawl cancel shop"},
    "retry": {"Once the site is back up": "pgcrawl retry shop"},
    "delete": {"This cannot be undone": "pgcrawl delete shop"},
    "up": {"Keep detached crawls and revisits going": "pgcrawl up"},
    "down": {"Stop Postgres, the broker and the workers": "pgcrawl down"},
    "migrate": {"After an upgrade, with PGCRAWL_DATABASE_URL set": "pgcrawl migrate"},
    "worker": {"Four workers that can run the spiders in a folder": "pgcrawl worker --processes 4 --spider spiders/"},
    "maintain": {"Bring the search index up to date now": "pgcrawl maintain --once"},
    "browser": {"For workers on other machines too": "pgcrawl browser --host 0.0.0.0 --port 9300"},
    "backup": {"Save everything": "pgcrawl backup crawls.backup"},
    "restore": {"In place of what the database holds": "pgcrawl restore crawls.backup --replace"},
    "grant": {"Give the rights": "pgcrawl grant analyst", "Take them away": "pgcrawl grant analyst --revoke"},
}

FLAG_GROUPS = {
    "Where to start": "--seeds --url-column --seeds-encoding --sitemaps --no-sitemaps --crawl",
    "The server": "--host --port --slots",
    "The run": "--name --detach --strict --verbose --recrawl --queue --dry-run",
    "Output": "--output --overwrite-output --format --rows --fields --chunk-size",
    "Which results to write": "--ignore-code --type --changed --since --distinct --fresh",
    "Which part of a page to write": "--select --remove --whole-page",
    "Which links to follow": (
        "--scope --include --exclude --check-links --assets --ignore-param --ignore-tracking --allow-traps "
        "--obey-nofollow --follow-unsafe"
    ),
    "When to stop": "--max-pages --max-depth --max-pages-per-domain --max-seconds-per-domain",
    "Speed and politeness": (
        "--rate-limit --delay --concurrency --total-rate-limit --total-concurrency --address-rate-limit "
        "--address-concurrency --ignore-robots"
    ),
    "Logins and headers": "--cookies --auth --header --user-agent",
    "Network": "--timeout --retries --max-bytes --proxy --allow-network",
    "Rendering in a browser": "--render --wait-for --scroll --action --screenshot --load-media",
    "Spiders and code": "--spider --argument --set --callback --meta --cb-kwargs --pipelines -c",
}
