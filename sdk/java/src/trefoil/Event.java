package trefoil;

/**
 * What {@link Client#poll} gives: a {@link Message}, a {@link Notice} or one of the kinds below,
 * in the order in which they happened. More kinds may be added.
 */
public interface Event {
  /** The connection broke, so messages may be missed until {@link ConnectionRestored}. */
  record ConnectionLost(TrefoilException reason) implements Event {}

  /** The client has a broker again, and all that could be had back at once. */
  record ConnectionRestored(String broker) implements Event {}

  /** A subscription is in force again. Messages may have been missed in between. */
  record Resubscribed(Topic topic) implements Event {}

  /** A topic could not be created or declared again. */
  record TopicLost(Topic topic, TrefoilException reason) implements Event {}

  /** A subscription could not be had back. */
  record SubscriptionLost(Topic topic, TrefoilException reason) implements Event {}

  /** The broker refused a message of {@link Client#send}. */
  record SendRefused(TrefoilException reason) implements Event {}

  /** The buffer was full, and this many events were dropped that no notice accounts for. */
  record Overflow(long dropped) implements Event {}
}
