from agentvm.cli import main

main()
