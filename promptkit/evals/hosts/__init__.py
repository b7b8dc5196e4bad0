"""Agent hosts: one lifecycle for their trials, and a folder for each host.

There, `harness` drives the program, and `reader` reads its record of a session.
"""
