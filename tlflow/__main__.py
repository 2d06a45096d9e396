from tlflow.cli import main

main()
