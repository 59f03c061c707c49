from nerfcore.cli.app import main

main()
