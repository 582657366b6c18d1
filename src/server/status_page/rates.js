/** Outputs deliver in batches, so a rate over two snapshots alone would jump about. */
const SNAPSHOTS = 5;

/** Turns the totals of successive snapshots into rates. */
export class Rates {
  /** The newest first. */
  #snapshots = [];

  advance(time) {
    this.#snapshots = [{ time, totals: new Map() }, ...this.#snapshots].slice(0, SNAPSHOTS);
  }

  /** Null for a total that is new, or has just started again after a reload or restart. */
  of(key, total) {
    const [now, ...earlier] = this.#snapshots;
    now.totals.set(key, total);
    let from = now;
    for (const snapshot of earlier) {
      if (!(snapshot.totals.get(key) <= from.totals.get(key))) break;
      from = snapshot;
    }
    return now.time > from.time ? (total - from.totals.get(key)) / (now.time - from.time) : null;
  }
}
