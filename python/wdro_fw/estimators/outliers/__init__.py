"""Flagging cases whose response is abnormal for their features."""
