from bayesreg.cli import main

main()
