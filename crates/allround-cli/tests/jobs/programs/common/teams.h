/* Communicators of every origin, each with its edges worked out from the arguments that made it. */
#pragma once
#include "calls.h"
#include "items.h"

enum { NOBODY = -1 };

/* The label is the same at both ends of an edge, and tells it from other edges between the same two ranks. */
struct edge { int peer, label; };

struct team {
    MPI_Comm comm; /* MPI_COMM_NULL on a rank that is no member */
    const char *origin;
    int rank, size;
    bool has_topology;
    int sources, destinations;
    struct edge source[MAX_BLOCKS], destination[MAX_BLOCKS];
};

static inline struct team team_of(MPI_Comm comm, const char *origin) {
    struct team team = {.comm = comm, .origin = origin};
    if (comm != MPI_COMM_NULL) MPI_Comm_rank(comm, &team.rank), MPI_Comm_size(comm, &team.size);
    CHECK(team.size <= MAX_RANKS);
    return team;
}

static inline struct team world_team(void) { return team_of(MPI_COMM_WORLD, "world"); }

/* The same members and edges on a duplicate. */
static inline struct team moved_to(struct team team, MPI_Comm comm, const char *origin) {
    team.comm = comm, team.origin = origin;
    return team;
}

static inline struct team dup_team(struct team parent) {
    MPI_Comm comm = MPI_COMM_NULL;
    if (parent.comm != MPI_COMM_NULL) MPI_Comm_dup(parent.comm, &comm);
    return moved_to(parent, comm, "dup");
}

static inline struct team idup_team(struct team parent) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    if (parent.comm != MPI_COMM_NULL) MPI_Comm_idup(parent.comm, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return moved_to(parent, comm, "idup");
}

static inline struct team split_team(MPI_Comm parent, int color, int key) {
    MPI_Comm comm;
    MPI_Comm_split(parent, color, key, &comm);
    return team_of(comm, "split");
}

/* Only the members call. Successive calls may use the same tag. */
static inline struct team group_team(int count, const int *members) {
    MPI_Group world, group;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, members, &group);
    for (int i = 0; i < count; i++)
        if (members[i] == rank) MPI_Comm_create_group(MPI_COMM_WORLD, group, 7, &comm);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return team_of(comm, "create_group");
}

/* Joins the even ranks and the odd ranks. */
static inline MPI_Comm even_odd_intercommunicator(void) {
    MPI_Comm half, inter;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 7, &inter);
    MPI_Comm_free(&half);
    return inter;
}

static inline struct team merged_team(void) {
    MPI_Comm inter = even_odd_intercommunicator(), comm;
    MPI_Intercomm_merge(inter, rank % 2 == 0, &comm);
    MPI_Comm_free(&inter);
    return team_of(comm, "merge");
}

/* Block 2d looks down dimension d and block 2d+1 up. What is sent up arrives in the block that looks down. */
static inline struct team grid_edges(struct team team, int dimensions, const int *lengths, const int *periodic) {
    team.has_topology = true;
    team.sources = team.destinations = 2 * dimensions;
    for (int d = dimensions - 1, stride = 1; d >= 0; stride *= lengths[d--])
        for (int up = 0; up < 2; up++) {
            int here = team.rank / stride % lengths[d], there = here + (up ? 1 : -1), block = 2 * d + up;
            int peer = team.rank + ((there + lengths[d]) % lengths[d] - here) * stride;
            if (!periodic[d] && (there < 0 || there == lengths[d])) peer = NOBODY;
            team.destination[block] = (struct edge){peer, block};
            team.source[block] = (struct edge){peer, block ^ 1};
        }
    return team;
}

static inline struct team grid_team(MPI_Comm parent, int dimensions, const int *lengths, const int *periodic) {
    MPI_Comm comm;
    MPI_Cart_create(parent, dimensions, lengths, periodic, false, &comm);
    return grid_edges(team_of(comm, "cart"), dimensions, lengths, periodic);
}

/* edges[from][to] is the number of edges, 0 to 2. */
struct graph { int edges[MAX_RANKS][MAX_RANKS]; };

static inline struct graph draw_graph(uint64_t *stream, bool symmetric) {
    struct graph graph;
    for (int from = 0; from < MAX_RANKS; from++)
        for (int to = 0; to < MAX_RANKS; to++)
            graph.edges[from][to] = symmetric && to < from ? graph.edges[to][from] : draw(stream, 3);
    return graph;
}

/* Lists one rank's neighbours in an order of its own, with repeated edges apart. Returns how many there are. */
static inline int list_neighbors(const struct graph *graph, int of, bool outgoing, int *peers) {
    int count = 0;
    for (int repeat = 0; repeat < 2; repeat++)
        for (int step = 0; step < ranks; step++) {
            int peer = (of + ranks - step) % ranks;
            if ((outgoing ? graph->edges[of][peer] : graph->edges[peer][of]) > repeat) peers[count++] = peer;
        }
    return count;
}

/* On a graph, the nth edge to a rank matches that rank's nth edge from here. */
static inline struct team graph_edges(struct team team, int sources, const int *from, int destinations, const int *to) {
    int seen_from[MAX_RANKS] = {0}, seen_to[MAX_RANKS] = {0};
    team.has_topology = true;
    team.sources = sources, team.destinations = destinations;
    for (int i = 0; i < sources; i++) team.source[i] = (struct edge){from[i], seen_from[from[i]]++};
    for (int i = 0; i < destinations; i++) team.destination[i] = (struct edge){to[i], seen_to[to[i]]++};
    return team;
}

static inline struct team graph_team(struct graph symmetric) {
    int ends[MAX_RANKS], edges[MAX_RANKS * MAX_BLOCKS], mine[MAX_BLOCKS], total = 0;
    MPI_Comm comm;
    for (int r = 0; r < ranks; r++) ends[r] = total += list_neighbors(&symmetric, r, true, edges + total);
    MPI_Graph_create(MPI_COMM_WORLD, ranks, ends, edges, false, &comm);
    int count = list_neighbors(&symmetric, rank, true, mine);
    return graph_edges(team_of(comm, "graph"), count, mine, count, mine);
}

static const int unit_weights[MAX_BLOCKS] = {[0 ... MAX_BLOCKS - 1] = 1};

static inline struct team adjacent_team(struct graph graph) {
    int from[MAX_BLOCKS], to[MAX_BLOCKS];
    int sources = list_neighbors(&graph, rank, false, from), destinations = list_neighbors(&graph, rank, true, to);
    /* Volatile, since gcc takes the sentinel for an array of no elements. */
    const int *volatile unweighted = MPI_UNWEIGHTED;
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, sources, from, unweighted, destinations, to, unweighted,
                                   MPI_INFO_NULL, false, &comm);
    return graph_edges(team_of(comm, "dist_graph_adjacent"), sources, from, destinations, to);
}

/* Each rank describes the next one's edges. Here MPI chooses the order of the neighbours. */
static inline struct team distributed_team(struct graph graph) {
    int described = (rank + 1) % ranks, from[MAX_BLOCKS], to[MAX_BLOCKS], weights[2][MAX_BLOCKS];
    int degree = list_neighbors(&graph, described, true, to), sources, destinations, weighted;
    MPI_Comm comm;
    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &described, &degree, to, unit_weights, MPI_INFO_NULL, false, &comm);
    MPI_Dist_graph_neighbors_count(comm, &sources, &destinations, &weighted);
    MPI_Dist_graph_neighbors(comm, sources, from, weights[0], destinations, to, weights[1]);
    return graph_edges(team_of(comm, "dist_graph"), sources, from, destinations, to);
}

/* A ring in both directions, on which every collective can run. */
static inline struct team ring_team(MPI_Comm parent) {
    int size;
    MPI_Comm_size(parent, &size);
    return grid_team(parent, 1, &size, (int[]){true});
}

static inline void free_team(struct team *team) {
    if (team->comm != MPI_COMM_NULL) MPI_Comm_free(&team->comm);
}
