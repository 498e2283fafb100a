"""Streams attention, and whatever else is computed for each pair of frames and then summed over one of the two.

No spelling is matched. The operations between the queries, keys and values and the result stay as they are, and run on
a *tile*: the newest queries by a ring buffer of keys, in place of T by T.

    softmax(q k' + mask) v     with q, k, v [T, d] and a mask [T, T] that shows each query its last 5 keys
    softmax(q K' + row) V      with q [1, d] on each tick, and K, V [5, d] in ring buffers

| Module | Its question |
|---|---|
| `pairs` | Which operations lie between two streams' meeting and the sum over one of them? |
| `region` | Which axes of their values count queries, and which keys? |
| `masks` | What do the values that depend on positions alone hold, for any query and key? |
| `support` | Which keys can change a query's result? That gives the band: how far back and ahead, in which chunks |
| `layer` | What does that band become on this timeline, with --max-context? |
| `tile` | What runs on each tick? |
| `caches` | How does an export for one step, with past and present ports, get the same rings? |

Where an answer is not certain, nothing is streamed here, and the walk buffers the layer or refuses it.
"""

from reactive.streaming.attention.pairs import Pairs

__all__ = ["Pairs"]
