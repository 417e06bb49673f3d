package trefoil;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import javax.net.ssl.KeyManager;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;

/**
 * The certificate authorities that a client believes, and starting TLS with them. Null {@code
 * authorities} are the JVM's, and a null {@code identity} is no certificate of the client's own.
 */
record Trust(TrustManager[] authorities, KeyManager[] identity, SSLContext context) {
  static Trust of(TrustManager[] authorities, KeyManager[] identity) {
    try {
      if (authorities == null && identity == null) {
        return new Trust(null, null, SSLContext.getDefault());
      }
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(identity, authorities, null);
      return new Trust(authorities, identity, context);
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException("this JVM's TLS settings are unusable", e);
    }
  }

  static TrustManager[] readAuthorities(Path pem) {
    try (InputStream in = Files.newInputStream(pem)) {
      KeyStore roots = KeyStore.getInstance(KeyStore.getDefaultType());
      roots.load(null, null);
      for (Certificate root : CertificateFactory.getInstance("X.509").generateCertificates(in)) {
        roots.setCertificateEntry("root " + roots.size(), root);
      }
      if (roots.size() == 0) {
        throw new CertificateException("it is empty");
      }
      TrustManagerFactory managers = TrustManagerFactory.getInstance("PKIX");
      managers.init(roots);
      return managers.getTrustManagers();
    } catch (IOException e) {
      throw new UncheckedIOException("cannot read the CA file " + pem, e);
    } catch (GeneralSecurityException e) {
      throw new IllegalArgumentException(pem + " is not a file of certificates in PEM form", e);
    }
  }

  /** Starts TLS on a connected socket, and checks that the certificate is for {@code host}. */
  Socket secure(Socket tcp, String host) throws IOException {
    SSLSocket tls =
        (SSLSocket) context.getSocketFactory().createSocket(tcp, host, tcp.getPort(), true);
    SSLParameters parameters = tls.getSSLParameters();
    // Without this, Java takes a certificate for any name.
    parameters.setEndpointIdentificationAlgorithm("HTTPS");
    tls.setSSLParameters(parameters);
    try {
      tls.startHandshake();
    } catch (IOException e) {
      throw new IOException(explain(e), e);
    }
    return tls;
  }

  private static String explain(IOException failure) {
    Throwable root = failure;
    while (root.getCause() != null) {
      root = root.getCause();
    }
    return failure.getCause() instanceof CertificateException
        ? "its TLS certificate is not trusted: " + root.getMessage()
        : "TLS failed (has it a --tls-cert?): " + failure.getMessage();
  }
}
