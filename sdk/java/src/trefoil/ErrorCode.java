package trefoil;

/** Why something failed: the broker's codes, then the library's. More may be added. */
public enum ErrorCode {
  /** A refusal that this release does not know. */
  UNKNOWN,
  /** The broker does not speak this version of the protocol. */
  BAD_PROTO_VERSION,
  /** The broker does not accept this client's version. */
  BAD_PEER_VERSION,
  /** Ids that start with an underscore are the broker's own. */
  RESERVED_TOPIC_NAME,
  /** No topic has that id. */
  TOPIC_DOES_NOT_EXIST,
  /** Another topic has that id. */
  TOPIC_EXISTS,
  /** This client neither owns the topic nor has declared it. */
  NOT_A_PUBLISHER,
  /** There is no such subscription. */
  NOT_SUBSCRIBED,
  /** The request is malformed. */
  BAD_REQUEST,
  /** Something is too large, or there are too many. */
  LIMIT_EXCEEDED,
  /** No broker can serve this now. It is safe to try again. */
  UNAVAILABLE,
  /** The address is a directory's. */
  USE_A_BROKER,
  /** The broker does not allow it: the login is wrong, or the user lacks the right. */
  NOT_ALLOWED,
  /** Nobody takes the message. */
  NO_SUBSCRIBERS,
  /** The partition has gone to another member of the group. */
  FENCED,
  /** An earlier batch of this producer is missing. */
  OUT_OF_SEQUENCE,
  /** A disk is full or failing. It is safe to try again. */
  STORAGE_FAILED,
  /** The topic has no such group. */
  GROUP_DOES_NOT_EXIST,
  /** The group has other settings. */
  GROUP_CONFLICT,
  /** The key is not as a conditional write required. */
  CONDITION_FAILED,
  /** The connection broke. A request under way may have taken effect. */
  CONNECTION_LOST,
  /** No answer came in time. The request may still take effect. */
  TIMED_OUT,
  /** Retention has removed unread messages; see {@link GapException}. */
  GAP,
  /** The thread was interrupted. Its interrupt flag is set again. */
  INTERRUPTED,
  /** The client, producer or consumer has been closed. */
  CLOSED,
}
