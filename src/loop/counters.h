/* What a loop counts. The counts lie in the region, so they read alike under every transport. */
#pragma once

#define FOR_EACH_COUNTER(X)                                                                        \
	X(accepted)         /* connections */                                                      \
	X(accept_pauses)    /* times that accepting waited for a descriptor */                     \
	X(turned_away)      /* connections past the limit */                                       \
	X(idle_timeouts)    /* connections closed for having been idle */                          \
	X(broken)           /* connections lost to a reset or a failed send */                     \
	X(frame_timeouts)   /* connections closed over an unfinished frame */                      \
	X(send_timeouts)    /* connections closed over an unread reply */                          \
	X(frames)           /* whole frames received */                                            \
	X(results)          /* from the executor */                                                \
	X(tokens)           /* that generate calls have made */                                    \
	X(errors)           /* ERROR replies */                                                    \
	X(cancelled)        /* queued requests whose connection went */                            \
	X(turns)            /* of the loop */                                                      \
	X(receives)         /* operations that returned data */                                    \
	X(sends)            /* operations */                                                       \
	X(sockmap_frames)   /* frames that the verdict program admitted itself */                  \
	X(sockmap_overlaps) /* segments that repeated bytes, and were trimmed */

struct counters {
#define DECLARE_COUNTER(name) uint64_t name;
	FOR_EACH_COUNTER(DECLARE_COUNTER)
#undef DECLARE_COUNTER
};
