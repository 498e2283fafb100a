"""Works out what no file says: which axis is time, and which ports are state."""
