from copac.cli import main

main()
