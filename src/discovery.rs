//! Files in the data directory through which local clients discover the server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use crate::tls::ServerTlsFiles;
use crate::util::atomic_file::write_private_file;

/// Contains the server's listen address.
const ADDRESS_FILE: &str = "address";
/// Contains the paths of the server's TLS files, if TLS is enabled.
const TLS_FILE: &str = "address.tls";

/// The connection details of the server that uses a data directory.
pub(crate) struct DiscoveryInfo {
    pub address: SocketAddr,
    pub tls: Option<ServerTlsFiles>,
}

/// Removes the discovery files when dropped.
pub(crate) struct DiscoveryGuard(PathBuf);

impl DiscoveryInfo {
    /// Writes the discovery files atomically.
    pub fn publish(mut self, data_dir: &Path) -> io::Result<DiscoveryGuard> {
        // Remove a killed server's stale files first, even if the writes then fail.
        drop(DiscoveryGuard(data_dir.to_owned()));
        let guard = DiscoveryGuard(data_dir.to_owned());
        if let Some(files) = &mut self.tls {
            for path in [&mut files.identity.cert, &mut files.identity.key] {
                *path = path::absolute(&path)?;
            }
            write_private_file(&data_dir.join(TLS_FILE), &(serde_json::to_string(files)? + "\n"))?;
        }
        write_private_file(&data_dir.join(ADDRESS_FILE), &format!("{}\n", self.address))?;
        Ok(guard)
    }

    /// Reads the discovery files, replacing an unspecified (wildcard) address with loopback.
    pub fn read(data_dir: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(data_dir.join(ADDRESS_FILE))?;
        let mut address: SocketAddr = text.trim().parse().map_err(io::Error::other)?;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let tls = match fs::read(data_dir.join(TLS_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(serde_json::from_slice(&text?)?),
        };
        Ok(Self { address, tls })
    }
}

impl Drop for DiscoveryGuard {
    fn drop(&mut self) {
        for name in [ADDRESS_FILE, TLS_FILE] {
            let _ = fs::remove_file(self.0.join(name));
        }
    }
}

/// The file in the data directory that contains the admin key.
pub(crate) const ADMIN_KEY_FILE: &str = "admin.key";

/// The admin key's ID in the API and in the audit log.
pub const ADMIN_KEY_ID: &str = "admin";
