package trefoil;

import java.util.Arrays;
import trefoil.bus.v1.Bus;

/** A refusal by the broker, or a failure to reach it. */
public class TrefoilException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final ErrorCode code;

  TrefoilException(ErrorCode code, String description) {
    super(description);
    this.code = code;
  }

  static TrefoilException from(Bus.Error error) {
    ErrorCode code =
        Arrays.stream(ErrorCode.values())
            .filter(known -> known.name().equals(error.getCode().name()))
            .findFirst()
            .orElse(ErrorCode.UNKNOWN);
    return new TrefoilException(code, error.getDescription());
  }

  static TrefoilException closed() {
    return new TrefoilException(ErrorCode.CLOSED, "the connection has been closed");
  }

  /** The kind of failure. */
  public ErrorCode code() {
    return code;
  }

  /** The same failure, with the stack of the thread that is told of it. */
  TrefoilException here() {
    return new TrefoilException(code, getMessage());
  }

  boolean isTransient() {
    return code == ErrorCode.UNAVAILABLE
        || code == ErrorCode.STORAGE_FAILED
        || code == ErrorCode.CONNECTION_LOST;
  }
}
