//! Chooses among servers by weight. One that fails sits out for a while, and standbys make up for
//! its weight.

use std::time::{Duration, Instant};

struct Member {
    weight: i64,
    is_standby: bool,
    /// Grows by the weight with each choice, and falls when the server is chosen.
    credit: i64,
    failed_at: Option<Instant>,
}

pub struct Balancer {
    members: Vec<Member>,
    sit_out: Duration,
}

impl Balancer {
    /// Each server is a weight, and whether it is a standby.
    pub fn new(servers: impl Iterator<Item = (u32, bool)>, sit_out: Duration) -> Self {
        let member = |(weight, is_standby): (u32, bool)| Member {
            weight: weight.into(),
            is_standby,
            credit: 0,
            failed_at: None,
        };
        Self { members: servers.map(member).collect(), sit_out }
    }

    /// The next server, other than those `tried`. While all sit out, the first try goes to the one
    /// whose failure is the longest ago.
    pub fn pick(&mut self, tried: &[usize], now: Instant) -> Option<usize> {
        let usable = || (0..self.members.len()).filter(|&at| self.members[at].weight > 0);
        let is_up = |at: usize| {
            let failed_at = self.members[at].failed_at;
            !tried.contains(&at) && failed_at.is_none_or(|time| now >= time + self.sit_out)
        };
        let (standbys, regulars): (Vec<_>, Vec<_>) =
            usable().partition(|&at| self.members[at].is_standby);
        let (mut active, down): (Vec<_>, Vec<_>) = regulars.into_iter().partition(|&at| is_up(at));
        let mut lost: i64 = down.iter().map(|&at| self.members[at].weight).sum();
        for standby in standbys.into_iter().filter(|&at| is_up(at)) {
            if lost > 0 || active.is_empty() {
                lost -= self.members[standby].weight;
                active.push(standby);
            }
        }
        if active.is_empty() {
            return usable()
                .filter(|_| tried.is_empty())
                .min_by_key(|&at| self.members[at].failed_at);
        }
        let mut total = 0;
        for &at in &active {
            self.members[at].credit += self.members[at].weight;
            total += self.members[at].weight;
        }
        let chosen = active.into_iter().min_by_key(|&at| -self.members[at].credit)?;
        self.members[chosen].credit -= total;
        Some(chosen)
    }

    /// Notes a failure or a success, and tells whether that is news.
    pub fn note(&mut self, server: usize, failed_at: Option<Instant>) -> bool {
        std::mem::replace(&mut self.members[server].failed_at, failed_at).is_some()
            != failed_at.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_share_the_turns_and_standbys_make_up_for_what_is_lost() {
        let servers = [(60, false), (20, false), (20, true), (40, true), (0, false)];
        let (sit_out, start) = (Duration::from_secs(10), Instant::now());
        let mut balancer = Balancer::new(servers.into_iter(), sit_out);
        let shares = |balancer: &mut Balancer, now| {
            let picks: Vec<_> = (0..8).filter_map(|_| balancer.pick(&[], now)).collect();
            [0, 1, 2, 3, 4].map(|server| picks.iter().filter(|&&pick| pick == server).count())
        };
        assert_eq!(shares(&mut balancer, start), [6, 2, 0, 0, 0]);
        balancer.note(1, Some(start));
        assert_eq!(shares(&mut balancer, start), [6, 0, 2, 0, 0]);
        assert_eq!(shares(&mut balancer, start + sit_out), [6, 2, 0, 0, 0]);
        balancer.note(0, Some(start + sit_out));
        assert_eq!(shares(&mut balancer, start + sit_out), [0, 2, 2, 4, 0]);
        for server in [1, 2, 3] {
            balancer.note(server, Some(start + sit_out * 2 / 3));
        }
        assert_eq!(balancer.pick(&[], start + sit_out), Some(1));
        assert_eq!(balancer.pick(&[1], start + sit_out), None);
    }
}
