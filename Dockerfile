FROM python:3.13-slim-trixie

# Debian 13's pg_dump is version 17, like the Postgres in docker-compose.yml. Backups and `pgcrawl sql` need the client.
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium fonts-liberation fonts-noto-cjk postgresql-client \
    && rm -r /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY models /source/models
COPY migrations /source/migrations
COPY tasks /source/tasks
COPY pgcrawl /source/pgcrawl
RUN pip install --no-cache-dir '/source[otel,parquet,s3,scrapy,warc]' && rm -r /source \
    && useradd --create-home --uid 1000 pgcrawl

# A container's default seccomp profile forbids the user namespaces that Chromium's sandbox needs.
ENV PGCRAWL_BROWSER_SANDBOX=false
USER pgcrawl
WORKDIR /home/pgcrawl
CMD ["pgcrawl", "worker"]
