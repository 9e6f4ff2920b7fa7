from blade_tpu.cli.main import main

main()
