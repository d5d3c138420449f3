FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /source/
COPY models /source/models
COPY migrations /source/migrations
COPY tasks /source/tasks
COPY pgcrawl /source/pgcrawl
RUN pip install --no-cache-dir '/source[otel]' && rm -r /source && useradd --create-home --uid 1000 pgcrawl

USER pgcrawl
WORKDIR /home/pgcrawl
CMD ["pgcrawl", "worker"]
