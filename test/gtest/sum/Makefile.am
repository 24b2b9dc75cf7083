# Included by test/Makefile.am.
