from espnet_dropdim.cli.commands import main

if __name__ == "__main__":
    main()
