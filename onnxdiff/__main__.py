from onnxdiff.cli import main

main()
