// SPDX-License-Identifier: MIT OR GPL-2.0
/* Hands TCP segments for our address and ports to an AF_XDP socket. The kernel gets all else. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "packet/filter.h"
#include "region/limits.h"

#define FRAGMENT_OFFSET_MASK 0x1fff

const volatile struct packet_filter filter;

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, REGION_MAX_QUEUES);
	__type(key, uint32_t);
	__type(value, uint32_t);
} sockets SEC(".maps");

static bool is_ours(const void *start, const void *end)
{
	const struct ethhdr *ethernet = start;
	const struct iphdr *ip = (const void *)(ethernet + 1);
	const uint16_t *ports;
	uint16_t port;

	if ((const void *)(ip + 1) > end || ethernet->h_proto != bpf_htons(ETH_P_IP) ||
	    ip->protocol != IPPROTO_TCP || bpf_ntohl(ip->daddr) != filter.own_ip ||
	    (ip->frag_off & bpf_htons(FRAGMENT_OFFSET_MASK)))
		return false;
	ports = (const void *)((const char *)ip + ip->ihl * sizeof(uint32_t));
	if ((const void *)(ports + 2) > end)
		return false;
	if (filter.peer_ip &&
	    (bpf_ntohl(ip->saddr) != filter.peer_ip || bpf_ntohs(ports[0]) != filter.peer_port))
		return false;
	port = bpf_ntohs(ports[1]);
	return filter.ports[port / 8] >> port % 8 & 1;
}

SEC("xdp")
int onramp_redirect(struct xdp_md *frame)
{
	/* NOLINTBEGIN(performance-no-int-to-ptr): the kernel's interface */
	const char *start = (const char *)(long)frame->data;
	const char *end = (const char *)(long)frame->data_end;
	/* NOLINTEND(performance-no-int-to-ptr) */

	if (!is_ours(start, end))
		return XDP_PASS;
	/* The socket would drop it in silence. Cut short, it reaches a loop that can say why. */
	if (end - start > FRAME_ROOM)
		bpf_xdp_adjust_tail(frame, (int)(FRAME_ROOM - (end - start)));
	return (int)bpf_redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
}

char licence[] SEC("license") = "Dual MIT/GPL";
