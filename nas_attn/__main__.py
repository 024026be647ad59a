from nas_attn.cli.main import main

main()
