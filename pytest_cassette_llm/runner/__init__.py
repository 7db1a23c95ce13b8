"""The pytest side: settings, markers, hooks and what crosses to an xdist controller."""
