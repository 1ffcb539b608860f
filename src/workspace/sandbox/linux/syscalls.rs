//! The seccomp filter: which sockets a command may make.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::launcher::Restrictions;

/// Clears the flags that share an argument with a socket's type.
const SOCKET_TYPE: u64 = 0xf;
/// On x86-64, a call with this bit in its number is the same call.
const X32: i64 = 0x4000_0000;

pub fn restrict(restrictions: &Restrictions) -> anyhow::Result<()> {
    let mut families = vec![libc::AF_NETLINK];
    // io_uring can create sockets without calling `socket`.
    let mut refused = BTreeMap::from([(libc::SYS_io_uring_setup, Vec::new())]);
    if restrictions.has_network {
        families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    if restrictions.filters_sockets() {
        families.push(libc::AF_UNIX);
    } else {
        // One end of a datagram pair can be pointed at any socket.
        let of_type = |kind| rule([(1, MaskedEq(SOCKET_TYPE), kind)]);
        refused.insert(
            libc::SYS_socketpair,
            vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?],
        );
        if !restrictions.local_binding {
            refused.insert(libc::SYS_listen, Vec::new());
        }
    }
    let other_family = rule(families.into_iter().map(|family| (0, Ne, family)))?;
    // Many programs list the interfaces, which takes this one kind of netlink socket.
    let other_netlink = rule([(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?;
    refused.insert(libc::SYS_socket, vec![other_family, other_netlink]);
    if cfg!(target_arch = "x86_64") {
        refused.extend(refused.clone().into_iter().map(|(number, rules)| (number | X32, rules)));
    }

    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let machine = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, machine)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// It matches when each numbered argument compares so with its value.
fn rule(
    conditions: impl IntoIterator<Item = (u8, SeccompCmpOp, i32)>,
) -> Result<SeccompRule, seccompiler::BackendError> {
    let conditions = conditions.into_iter().map(|(argument, comparison, value)| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}
