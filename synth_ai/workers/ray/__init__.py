"""Supervisors as Ray actors.

    driver (hosting, cluster) -> gateway -> actor (a supervisor) -> worker

Only the gateway, a child of the driver, joins the cluster: Ray ends a process whose cluster goes
away, and publishes its command line. What a worker prints stays out of Ray's logs.
"""
