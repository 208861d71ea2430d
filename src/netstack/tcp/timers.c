/* What happens when a flow's timer runs out. */
#include "netstack/tcp/flow.h"

_Static_assert(STACK_WAIT_FOREVER == WHEEL_NEVER, "stack_wait_ms() passes it on");

static bool gives_up(struct stack *stack, struct flow *flow)
{
	if (++flow->retries <= (is_handshaking(flow) ? SYN_RETRIES_MAX : RETRIES_MAX))
		return false;
	flow_end(stack, flow, ETIMEDOUT);
	return true;
}

static void expire(struct stack *stack, struct flow *flow, enum flow_timer timer)
{
	timer_stop(flow, timer);
	if (timer == TIMER_ACK || timer == TIMER_WRAP) {
		flow->ack_now = true;
		output_soon(stack, flow);
	} else if (timer == TIMER_END) {
		flow_abort(stack, flow, 0);
	} else if (timer == TIMER_KEEPALIVE) {
		keepalive_expire(stack, flow);
	} else if (timer == TIMER_PATH) {
		path_forget_mtu(stack, flow);
	} else if (gives_up(stack, flow)) {
		return;
	} else if (timer == TIMER_PERSIST) {
		/* The first timeout only sends a probe, so no answer has been missed yet. */
		path_on_silence(stack, flow, flow->retries - 1);
		send_probe(stack, flow);
	} else {
		stack->counters.retransmit_timeouts++;
		path_on_silence(stack, flow, flow->retries);
		recovery_on_timeout(flow);
		output_soon(stack, flow);
	}
}

static void fire_due_timers(struct stack *stack, struct flow *flow)
{
	for (int timer = 0; timer < TIMER_COUNT; timer++) {
		if (!timer_runs(flow, timer))
			continue;
		if (is_before(stack->now_ms, flow->due_ms[timer]))
			wheel_fire_by(&stack->wheel, &flow->alarm, flow->due_ms[timer],
			              stack->now_ms);
		else
			expire(stack, flow, timer);
	}
}

void stack_tick(struct stack *stack, uint32_t now_ms)
{
	struct alarm *alarm;

	stack->now_ms = now_ms;
	while ((alarm = wheel_next_due(&stack->wheel, now_ms)))
		fire_due_timers(stack,
		                (struct flow *)((char *)alarm - offsetof(struct flow, alarm)));
}

uint32_t stack_wait_ms(struct stack *stack)
{
	return wheel_wait_ms(&stack->wheel, stack->now_ms);
}
