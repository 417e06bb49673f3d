package trefoil;

/** How to create or declare a topic. */
public enum TopicOption {
  /** Asks for a {@link Notice.Kind#SUBSCRIBERS} notice whenever the count changes. */
  WATCH_SUBSCRIBERS,
}
