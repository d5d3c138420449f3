from pgcrawl.cli.main import main

main()
