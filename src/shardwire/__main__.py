from shardwire.cli.main import main

main()
