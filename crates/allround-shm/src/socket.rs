//! Packets of words between processes of one user, over abstract sockets: they need no folder and leave no file.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;

pub struct Socket(OwnedFd);

impl Socket {
    const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

    fn open(key: u64) -> io::Result<(Self, SocketAddrUnix)> {
        let name = format!("allround-{}-{key:016x}", geteuid().as_raw());
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, Self::FLAGS, None)?;
        Ok((Self(socket), SocketAddrUnix::new_abstract_name(name.as_bytes())?))
    }

    /// Claims the key. The kernel lets only one process have it.
    pub fn listen(key: u64) -> io::Result<Self> {
        let (socket, address) = Self::open(key)?;
        net::bind(&socket.0, &address)?;
        net::listen(&socket.0, crate::MAX_RANKS as i32)?;
        Ok(socket)
    }

    pub fn connect(key: u64) -> io::Result<Self> {
        let (socket, address) = Self::open(key)?;
        net::connect(&socket.0, &address)?;
        if socket.is_own_user() { Ok(socket) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    /// The next connection from our own user.
    pub fn accept(&self, deadline: Instant) -> io::Result<Self> {
        loop {
            self.wait(Some(deadline))?;
            let socket = Self(net::accept_with(&self.0, Self::FLAGS)?);
            if socket.is_own_user() {
                return Ok(socket);
            } else if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    fn is_own_user(&self) -> bool {
        let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
        let mut bytes = size_of_val(&peer) as libc::socklen_t;
        let socket = std::os::fd::AsRawFd::as_raw_fd(&self.0);
        // SAFETY: the option fills a `ucred`. Unlike rustix's, this one allows the PID 0 of another namespace.
        let status = unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut bytes)
        };
        status == 0 && peer.uid == geteuid().as_raw()
    }

    fn wait(&self, deadline: Option<Instant>) -> io::Result<()> {
        let ready = retry_on_intr(|| {
            let left = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
            rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], left.as_ref())
        })?;
        if ready == 0 { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    /// Never blocks: each side has at most two small packets unread.
    pub fn send(&self, words: &[u64], file: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        net::sendmsg(&self.0, &[IoSlice::new(bytemuck::cast_slice(words))], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Receives a packet of exactly `words.len()` words, and the file that came with it.
    pub fn receive(&self, words: &mut [u64], deadline: Option<Instant>) -> io::Result<Option<OwnedFd>> {
        self.wait(deadline)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let expected = size_of_val(words);
        let mut buffers = [IoSliceMut::new(bytemuck::cast_slice_mut(words))];
        match net::recvmsg(&self.0, &mut buffers, &mut control, RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC)?.bytes {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            bytes if bytes != expected => return Err(io::ErrorKind::InvalidData.into()),
            _ => {}
        }
        Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        }))
    }
}
