//! What real applications need beyond the verbs: connections, discovery, middleware and other hosts.
