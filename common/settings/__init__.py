"""The options of jobs and of sites.

Each option is declared once, as a field of a settings class. The command line, the Python API,
the report and the wire message all follow from that declaration.
"""
