//! Which side of the TCP connection this is.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpRole {
    Client,
    Server,
}

impl TcpRole {
    /// Turns the client's value and the server's into this side's and the peer's.
    pub fn own_and_peers<T>(self, [client, server]: [T; 2]) -> [T; 2] {
        match self {
            Self::Client => [client, server],
            Self::Server => [server, client],
        }
    }

    /// Turns this side's value and the peer's into the client's and the server's.
    pub fn clients_and_servers<T>(self, own_and_peers: [T; 2]) -> [T; 2] {
        self.own_and_peers(own_and_peers)
    }
}
