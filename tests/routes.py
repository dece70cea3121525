import numpy as np

from vtlib.core.roads.search import route_edges


def route(roads, start, goal):
    """The nodes of the fastest route at the speed limits."""
    return np.r_[start, roads.head[route_edges(roads, start, goal, roads.time_s)]]
