from perfgrove.apps.cli.app import main

main()
