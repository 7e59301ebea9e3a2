from returnci.cli.main import main

main()
