"""Hosting the app and the judges on Ray.

    driver (hosting, pool, cluster) -> gateway -> actor -> worker

Only the gateway, a child of the driver, joins the cluster: Ray ends a process whose cluster goes
away, and publishes its command line. An actor keeps the user's code in worker processes, where it
has the main thread as it does locally, can be killed, and prints nothing into Ray's logs.
"""
