"""Running the app and the judges in other processes, on this machine or on Ray.

    driver (targets -> pool -> cluster) -> supervisor -> worker

A cluster is a number of supervisors: in the driver itself (`local`), or one in each Ray actor.
A supervisor keeps the user's code in worker processes, where it has the main thread as it does
in the driver, and can be killed.
"""
