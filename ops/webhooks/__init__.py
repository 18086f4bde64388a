"""Calls a URL when a case arrives in a queue, breaches its SLA, or ends."""
