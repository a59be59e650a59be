"""The side that runs in a framework's own interpreter, where stepprof need not be installed.

It may use the standard library, numpy, the framework, `bench.cases` and `bench.loading`.
"""
