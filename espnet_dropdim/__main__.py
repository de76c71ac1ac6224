from espnet_dropdim.cli import main

if __name__ == "__main__":
    main()
