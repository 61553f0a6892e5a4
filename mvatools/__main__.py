from mvatools.cli.app import main

main()
