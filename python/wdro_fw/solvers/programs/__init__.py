"""Cone programs as plain numbers, and the judge of any solver's answer to one."""
