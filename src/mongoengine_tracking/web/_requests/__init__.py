"""What the dashboard, the collector and a website all need to know about a web request.

mounting.py    serving one app from Flask, Django or any WSGI server
posts.py       the checks of a public endpoint on a post's origin and size
rate_limit.py  the limit on how often a client may post
visitors.py    telling a person from a crawler or a prefetch
"""
