from edgesight.cli import main

main()
