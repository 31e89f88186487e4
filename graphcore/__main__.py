from graphcore.cli import main

main()
