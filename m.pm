dtmc const int N; module m x : [0..2]; [] x<N -> 0.5:(x'=x+1) + 0.5:true; endmodule
rewards true : 1; endrewards