/** A client of the Trefoil publish/subscribe network. Begin at {@link trefoil.Client}. */
package trefoil;
